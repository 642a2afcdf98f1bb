#!/bin/sh
# Usage: set_up_arm.sh FOLDER REQUIREMENT...
# Makes FOLDER/python, which runs Debian's Python for 64-bit Arm under QEMU, with the requirements installed.
set -eu
folder=$1
shift

scripts/unpack_debian.sh "$folder/qemu" amd64 qemu-user-static
scripts/unpack_debian.sh "$folder/root" arm64 python3 libstdc++6
version=$(readlink "$folder/root/usr/bin/python3" | sed s/python//)
python3 -m pip install --quiet --no-warn-conflicts --target "$folder/root/usr/lib/python3/dist-packages" \
  --only-binary=:all: --python-version "$version" \
  --platform manylinux_2_28_aarch64 --platform manylinux_2_27_aarch64 --platform manylinux2014_aarch64 "$@"

# With -0, `sys.executable` is this script, so a child process is emulated too.
cat > "$folder/python" <<END
#!/bin/sh
export PYTHONHOME="$folder/root/usr" PYTHONPATH="$PWD:$PWD/rules"
exec "$folder/qemu/usr/bin/qemu-aarch64-static" -cpu neoverse-n1 -L "$folder/root" -0 "$folder/python" \\
  "$folder/root/usr/bin/python3" "\$@"
END
chmod +x "$folder/python"
