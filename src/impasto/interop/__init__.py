"""What every importer and exporter shares."""
