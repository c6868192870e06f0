import sys

from bench.sparse.operations import main

sys.exit(main())
