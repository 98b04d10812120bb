"""`ui`: a local web page for the runs under a folder."""
