"""Install openpyxl in the home directory, which in the sandbox is private to the project."""

import site
import subprocess
import sys

# With --target, pip also works where the system's Python refuses --user.
options = ["--quiet", "--target", site.getusersitepackages()]
sys.exit(subprocess.call([sys.executable, "-m", "pip", "install", *options, "openpyxl>=3.1,<4"]))
