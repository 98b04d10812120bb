"""`python -m impasto`, which is also how torchrun starts it."""

from impasto.cli import main

if __name__ == "__main__":
    main()
