import sys

from net_core._cli import main

sys.exit(main())
