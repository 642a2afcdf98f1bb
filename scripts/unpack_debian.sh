#!/bin/sh
# Usage: unpack_debian.sh FOLDER ARCHITECTURE PACKAGE...
# Unpacks Debian's packages, and all that they depend on, into FOLDER. It needs no root and installs nothing.
set -eu
folder=$1 architecture=$2
shift 2

state=$folder.apt
mkdir -p "$folder" "$state/lists/partial" "$state/archives/partial"
apt() {
  apt-get -qq -o Dir::State="$state" -o Dir::State::status=/dev/null -o Dir::Cache="$state" -o Debug::NoLocking=1 \
    -o APT::Architecture="$architecture" -o APT::Architectures="$architecture" "$@"
}
apt update
apt install --download-only --no-install-recommends "$@"
for package in "$state"/archives/*.deb; do
  dpkg-deb -x "$package" "$folder"
done
rm -r "$state"
