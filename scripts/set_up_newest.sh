#!/bin/sh
# Usage: set_up_newest.sh FOLDER REQUIREMENT...
# Makes FOLDER/python, which runs conda-forge's Python 3.14, with the newest releases of the requirements and of JAX.
set -eu
folder=$1
shift

micromamba create --quiet --yes --prefix "$folder/conda" --channel conda-forge python=3.14 pip
"$folder/conda/bin/python" -m pip install --quiet jax "$@"

cat > "$folder/python" <<END
#!/bin/sh
export PYTHONPATH="$PWD:$PWD/rules"
exec "$folder/conda/bin/python" "\$@"
END
chmod +x "$folder/python"
