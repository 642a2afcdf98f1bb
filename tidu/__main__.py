"""`python -m tidu`."""

from tidu._commands import main

if __name__ == "__main__":
    raise SystemExit(main())
