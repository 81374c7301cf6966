"""The source location of each field of a spec."""

from dataclasses import dataclass, field

Key = tuple[str | int, ...]


@dataclass
class Origin:
    source_locations: dict[Key, str] = field(default_factory=dict)

    def record_override(self, key: Key) -> None:
        """Attribute `key` and every field under it to `--set`."""
        self.source_locations = {
            other_key: location
            for other_key, location in self.source_locations.items()
            if other_key[: len(key)] != key
        }
        self.source_locations[key] = "--set"

    def describe_key(self, key: Key) -> str:
        """Return `LOCATION: dotted.key`. A key that was not written gets its nearest ancestor's location."""
        prefixes = (key[:length] for length in range(len(key), -1, -1))
        location = next(filter(None, map(self.source_locations.get, prefixes)), "spec")
        return f"{location}: {'.'.join(map(str, key))}" if key else location
