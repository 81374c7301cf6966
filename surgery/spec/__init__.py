"""The YAML file, validated."""
