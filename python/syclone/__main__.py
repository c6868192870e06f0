import sys

from syclone.cli import main

sys.exit(main())
