"""The web page: a Starlette app that renders its HTML on the server.

`routes/` has the answers of each page, `templates/` their markup, and `static/` the styles and the
scripts. The other modules do the page's work, and all but `access`, `app` and `site` know no HTTP.
"""
