import sys

from botorch_metakel.cli import main

if __name__ == "__main__":
    sys.exit(main())
