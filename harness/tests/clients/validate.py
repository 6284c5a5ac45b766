"""Validates TOML files against a JSON Schema, as an editor would, and prints each one's first error."""

import json
import sys
from pathlib import Path

import jsonschema
import tomllib

schema = json.loads(Path(sys.argv[1]).read_text())
jsonschema.Draft7Validator.check_schema(schema)
validator = jsonschema.Draft7Validator(schema)


def first_error(file):
    error = jsonschema.exceptions.best_match(validator.iter_errors(tomllib.loads(Path(file).read_text())))
    return error and f"{error.json_path}: {error.message}"


print(json.dumps({file: first_error(file) for file in sys.argv[2:]}))
