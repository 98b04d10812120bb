"""The answers of each page. A GET changes nothing."""
