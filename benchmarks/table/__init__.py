"""The feature table: each feature timed through each interface at two sizes, against its peer."""
