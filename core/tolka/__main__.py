"""`python -m tolka`."""

from tolka._cli import main

main()
