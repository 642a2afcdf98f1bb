#!/bin/sh
# Usage: set_up_windows.sh FOLDER REQUIREMENT...
# Makes FOLDER/python, which runs conda-forge's Python for Windows under Wine, with the requirements installed.
set -eu
folder=$1
shift

scripts/unpack_debian.sh "$folder/wine" amd64 wine64
micromamba create --quiet --yes --prefix "$folder/conda" --platform win-64 --channel conda-forge python=3.12
# pip reads markers for the system that it runs on, and so misses what pytest needs on Windows.
python3 -m pip install --quiet --target "$folder/conda/Lib/site-packages" --upgrade --only-binary=:all: \
  --python-version 3.12 --platform win_amd64 colorama "$@"
rm "$folder/conda/DLLs/_wmi.pyd"  # Wine 8 aborts in it, and `platform` does without it
ln -sf wineserver64 "$folder/wine/usr/lib/wine/wineserver"  # Debian's script names a path outside the folder

# Python's own C library serves in place of Wine's, which lacks some functions. The other three would want a screen.
# Under Wine it fails to start if its output is a file, and so it gets a pipe.
cat > "$folder/python" <<END
#!/bin/bash
set -o pipefail
export WINEDLLOVERRIDES="ucrtbase=n,b;mscoree,mshtml,winemenubuilder.exe=" WINEDEBUG=-all
export WINEPREFIX="$folder/prefix" WINEPATH="$folder/conda/Library/bin" PYTHONPATH="Z:$PWD;Z:$PWD/rules"
"$folder/wine/usr/lib/wine/wine64" "$folder/conda/python.exe" "\$@" </dev/null 2>&1 | cat
END
chmod +x "$folder/python"
