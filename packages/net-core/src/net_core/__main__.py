import sys

from net_core._tools.cli import main

sys.exit(main())
