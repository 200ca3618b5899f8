"""The entry point of `python -m zupflow`."""

from zupflow.cli import main

main()
