#!/usr/bin/env bash
# Builds the guest's root file system: Debian with systemd, a kernel and the locked dependencies.
# Usage, as root in the checkout: build.sh OUTPUT_DIRECTORY
set -euo pipefail
out=$(realpath -m "$1")
root=$out/root
python=$PWD/.venv/bin/python
release=bookworm

exit_with_error() { echo "$1 See docs/testing.md." >&2; exit 1; }
[ "$(id -u)" = 0 ] || exit_with_error "Building the guest needs root."
[[ $("$python" -V) = "Python 3.11."* ]] ||
    exit_with_error "The guest has Python 3.11, and .venv must too."
headers=$(dpkg-query -Wf '${Depends}' linux-headers-amd64) ||
    exit_with_error "The guest needs the packages in .ci/packages."
kernel=$(grep -oP 'linux-headers-\K\S+' <<<"$headers")
# shellcheck disable=SC2016
mirror=$(apt-get indextargets --format '$(REPO_URI)' "Codename: $release" 'Label: Debian' | sed -n 1p)
[ -n "$mirror" ] || exit_with_error "apt has no mirror for Debian $release: run apt-get update."

rm -rf --one-file-system "$out"
mkdir -p "$out"
echo "Guest: Debian"
mmdebstrap --quiet --variant=essential --aptopt='Acquire::Retries "3"' \
    --dpkgopt='force-unsafe-io' --dpkgopt='path-exclude=/usr/share/locale/*' \
    --include=systemd-sysv,udev,dbus,kmod,mount,procps,iproute2,tiny-initramfs-core \
    --include=python3-venv,libstdc++6 "$release" "$root" "$mirror"

echo "Guest: Linux $kernel"
(cd "$out" && apt-get download -qq -o APT::Sandbox::User=root "linux-image-$kernel")
dpkg-deb --fsys-tarfile "$out"/linux-image-*.deb | tar -x -C "$root" --keep-directory-symlink \
    --wildcards './boot/vmlinuz-*' '*/modules.*' '*/kernel/'{lib,crypto,net/can,fs/ext4,fs/jbd2} \
    '*/kernel/fs/mbcache.ko' '*/kernel/drivers/'{acpi/nfit,nvdimm,dax,net/can,spi}
rm "$out"/linux-image-*.deb
# TMPDIR may name a directory that the guest lacks.
run_in_chroot() { env -u TMPDIR chroot "$root" "$@"; }
run_in_chroot depmod "$kernel"
run_in_chroot mktirfs -o /boot/initrd -m no -M no --include-modules=nfit,nd_pmem,crc32c_generic,ext4 "$kernel"
mv "$root/boot/vmlinuz-$kernel" "$out/vmlinuz"
mv "$root/boot/initrd" "$out/initrd"

echo "Guest: Python packages"
"$python" -m pip wheel --quiet -c requirements.lock -w "$root/wheels" '.[pi]' pytest
run_in_chroot /usr/bin/python3 -m venv /opt/hallservo
run_in_chroot sh -c '/opt/hallservo/bin/pip --isolated install --quiet --no-index --no-deps /wheels/*.whl'
rm -r "$root/wheels"
touch "$out/built"
