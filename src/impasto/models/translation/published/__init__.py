"""The networks of U-GAT-IT and MUNIT, and the importers of all published translators."""
