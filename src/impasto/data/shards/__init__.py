"""Files that hold many images each: WebDataset's tar files, and Hugging Face's Parquet."""
