"""What tokens look like and what an output holds, for `show`, `inspect` and `--dry-run`."""
