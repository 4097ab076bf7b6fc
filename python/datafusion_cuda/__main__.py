"""`python -m datafusion_cuda`, which runs the doctor."""

import argparse
import sys

from datafusion_cuda import doctor

parser = argparse.ArgumentParser(
    prog="python -m datafusion_cuda", description="Checks whether a device can run queries."
)
parser.add_argument("--device", default="auto", help="auto, cuda, cuda:N or host")
try:
    sys.exit(not doctor(parser.parse_args().device))
except ValueError as error:
    parser.error(str(error))
