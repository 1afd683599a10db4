"""Building blocks of the reports: estimates, tables, SVG charts and page rendering."""
