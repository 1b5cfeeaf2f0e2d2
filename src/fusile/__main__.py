"""`python -m fusile` is the `fusile` command."""

import sys

from fusile._cli import main

if __name__ == "__main__":
    sys.exit(main())
