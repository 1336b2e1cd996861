#!/usr/bin/env bash
# Installs this checkout's wheel and tests in the guest, boots it, and exits with pytest's status.
# Usage, as root in the checkout: run.sh OUTPUT_DIRECTORY [PYTEST ARGUMENTS]
set -euo pipefail
out=$(realpath "$1")
shift
root=$out/root
image=$PWD/tests/guest/image
kernel=$(ls "$root/lib/modules")
disk_mib=1280
# Long enough that only a hung guest times out, even on a busy host.
timeout_s=3000
run_in_chroot() { env -u TMPDIR chroot "$root" "$@"; }

cp -au "$image/modules" "$out"
make --silent -C "/usr/src/linux-headers-$kernel" M="$out/modules" CONFIG_DEBUG_INFO_BTF_MODULES= modules
install -D -t "$root/lib/modules/$kernel/extra" "$out"/modules/*.ko
run_in_chroot depmod "$kernel"

rm -rf "$root/suite"
mkdir "$root/suite"
cp tests/guest/*.* "$root/suite"
cp "$image/guest-tests.service" "$root/etc/systemd/system"
printf '%q\n' --verbose --tb=short --no-header -p no:cacheprovider "$@" >"$root/suite/arguments"
.venv/bin/python "$image/rig_model.py" "$root/suite/rig.onnx"
.venv/bin/hatchling build --target wheel --directory "$root/suite" >/dev/null
run_in_chroot sh -c '/opt/hallservo/bin/pip --isolated install -q --no-deps --force-reinstall /suite/*.whl'
rm -f "$out/disk" "$out/status"
mke2fs -q -t ext4 -O ^has_journal -d "$root" "$out/disk" "${disk_mib}M" >/dev/null

# With norandmaps, the emulator can reuse the code that it translated for another process.
# The guest's clock counts instructions, and skips ahead whenever the guest is idle. So it must
# never wait for host I/O: its disk is an NVDIMM, and the serial ports never block.
cd "$out"
timeout --foreground --kill-after=5 "$timeout_s" qemu-system-x86_64 \
    -accel tcg -icount shift=0,sleep=off -rtc clock=vm -cpu Nehalem -smp 1 \
    -machine pc,nvdimm=on -m 1536M,slots=1,maxmem=4G \
    -object "memory-backend-file,id=disk,mem-path=disk,size=${disk_mib}M,share=off" \
    -device nvdimm,memdev=disk -nodefaults -nic none -display none -no-reboot \
    -serial file:console.log -serial stdio -serial file:status -kernel vmlinuz -initrd initrd \
    -append 'root=/dev/pmem0 rootwait rw quiet console=ttyS0 panic=-1 mitigations=off
        norandmaps cryptomgr.notests systemd.journald.forward_to_console=1 systemd.unit=guest-tests.service' </dev/null | sed -u 's/\r//'
rm disk
status=$(tr -dc 0-9 <status)
if [ -z "$status" ]; then
    tail -n 40 console.log
    echo "The guest exited before its tests finished. Its console log is $out/console.log." >&2
fi
exit "${status:-1}"
