"""``python -m planted``."""

from planted.cli.app import main

if __name__ == "__main__":
    main()
