"""TFRecord and `tf.train.Example`, as both the reader and the writer need them."""
