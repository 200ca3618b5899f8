# The checks of `make lint`, run with the tools in .venv. Install them with `make hooks`.
repos:
  - repo: local
    hooks:
      - id: ruff-check
        name: ruff check
        entry: .venv/bin/ruff check --fix --force-exclude
        language: system
        types: [python]
      - id: ruff-format
        name: ruff format
        entry: .venv/bin/ruff format --force-exclude
        language: system
        types_or: [python, markdown]
      - id: lint-imports
        name: import layers
        entry: .venv/bin/lint-imports --no-logo
        language: system
        files: ^(zupflow|actors)/.*\.py$
        pass_filenames: false
      - id: mypy
        name: mypy
        entry: .venv/bin/mypy
        language: system
        files: ^(zupflow|actors)/.*\.py$
        pass_filenames: false
