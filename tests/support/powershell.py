"""conda-forge's PowerShell, installed once and cached between test runs."""

import asyncio
from concurrent.futures import ThreadPoolExecutor

from filelock import FileLock

from runtime_manager.runtime.toolchain import get_conda_channel
from tests.support.runtime import CACHE_DIRECTORY

VERSION = "7.6.6"


async def _install_powershell(directory):
    import rattler

    records = await rattler.solve(
        [get_conda_channel()],
        [f"powershell=={VERSION}"],
        virtual_packages=rattler.VirtualPackage.detect(),
    )
    await rattler.install(
        records, directory / "prefix", cache_dir=directory / "packages", show_progress=False
    )


def ensure_powershell_installed():
    """Return the directory that contains `pwsh`."""
    CACHE_DIRECTORY.mkdir(exist_ok=True)
    directory = CACHE_DIRECTORY.resolve() / f"powershell-{VERSION}"
    with FileLock(CACHE_DIRECTORY / "powershell.lock"):
        if not (directory / "ready").exists():
            # Playwright keeps an event loop running in the test thread.
            with ThreadPoolExecutor(1) as executor:
                executor.submit(asyncio.run, _install_powershell(directory)).result()
            (directory / "ready").touch()
    return directory / "prefix/bin"
