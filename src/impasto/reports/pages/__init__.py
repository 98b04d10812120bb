"""HTML for report.html and for the web page. It refers to no other file."""
