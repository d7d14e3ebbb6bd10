# The hooks go through dev.py, so they use the tool versions in the lock file, as CI does.
repos:
  - repo: local
    hooks:
      - id: lock
        name: lock file matches pyproject.toml
        entry: python dev.py lock
        language: python
        files: ^pyproject\.toml$
        pass_filenames: false
      - id: lint
        name: ruff, mypy and import-linter
        entry: python dev.py lint
        language: python
        files: \.(py|toml)$
        pass_filenames: false
