"""`python -m jlsvi` is the `jlsvi` command."""

import sys

from jlsvi.cli import main

if __name__ == "__main__":
    sys.exit(main())
