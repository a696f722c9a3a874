"""What `tokenize_dataset` and `Mapper` need from the datasets library, which only these modules import."""
