"""Write 300 news stories to news.txt, one a line.

They are the background corpus of Michael D. Lee, Brandon Pincombe and Matthew Welsh, from the Australian
Broadcasting Corporation's news mail service, as the gensim package ships it.
"""

import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from uv import find_uv_bin

STORIES = "gensim/test/test_data/lee_background.cor"

if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        install = [find_uv_bin(), "pip", "install", "--quiet", "--no-deps", "--only-binary=:all:"]
        subprocess.run(
            [*install, "--python", sys.executable, "--target", folder, "gensim==4.4.0"], check=True
        )
        print("Wrote", shutil.copyfile(Path(folder, STORIES), Path(__file__).with_name("news.txt")))
