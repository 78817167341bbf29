"""``python -m planted``."""

from planted.cli.app import script

if __name__ == "__main__":
    script()
