#!/bin/busybox sh
# shellcheck shell=dash
# The first process of `cargo xtask test-kernel`. Counts under emulation are low,
# so this checks that the right lines are hit, and not how often.
/bin/busybox --install -s /bin
mkdir -p /proc /sys /dev /tmp /etc
mount -t proc proc /proc
mount -t sysfs sys /sys
mount -t devtmpfs dev /dev
chmod 1777 /tmp
chmod 755 /
cd /tmp || poweroff -f
echo 'user:x:1000:1000::/tmp:/bin/sh' > /etc/passwd
uname -sr

failed='' hot=sixty
# check NAME PATTERN COMMAND...: the hot line is hit, and the output or JSON holds PATTERN.
check() {
    name=$1 pattern=$2
    shift 2
    rm -f out.json
    "$@" > out.txt 2>&1
    if grep -q "^[0-9]\{7,\} .*$hot" out.txt && grep -q "$pattern" out.txt out.json; then
        echo "ok: $name"
    else
        echo "FAILED: $name"
        cat out.txt out.json
        failed=yes
    fi
}
profile='lineheat -p -w 0 --source-dir /src --json out.json'

check 'a command' '"collector":"bpf"' sh -c "$profile -- shares 1000"
check 'call stacks' '"function":"main"' sh -c "$profile -g -- shares 1000"
check "the BPF program's log" 'bpf: image' sh -c "$profile -vv -- shares 500"

check 'under sudo' '"collector":"bpf"' env SUDO_UID=1000 SUDO_GID=1000 sh -c "$profile --save saved -- shares 1000"
check 'a part of a saved run' '"collector":"bpf"' sh -c 'lineheat annotate saved -p -w 0 --from 0.01 --json out.json'

hot='holding line'
check 'a wait and its waker' '"woken_by":\[{"file":"[^"]*/waits.c"' sh -c "$profile --wall --focus /src -- waits mutex"
hot='sleeping line'
check 'kernel time' '"reasons":{"read"' sh -c "$profile --wall --focus /src -- waits crowd"
hot=sixty

shares 100000 &
target=$!
check 'a running process' '"collector":"bpf"' sh -c "$profile -T 2 -x $target"
check 'a binary, system-wide' '"collector":"bpf"' sh -c "$profile -T 2 -d /bin/shares"
kill "$target"

echo 0 > /sys/devices/system/cpu/cpu1/online
check 'a CPU after an offline one' '"collector":"bpf"' taskset -c 0 sh -c "$profile -- taskset -c 2 shares 1000"

# Debian's kernels start out forbidding perf events to ordinary users.
remedy='sysctl kernel.perf_event_paranoid=2'
su user -c "$profile -- shares 100" 2>&1 | grep -F "$remedy" || failed=yes
sysctl -w kernel.perf_event_paranoid=2
check 'an ordinary user' '"collector":"perf"' su user -c "$profile -- shares 1000"
hot='sleeping line'
check 'waits, as an ordinary user' '"reasons":{"clock_nanosleep"' su user -c "$profile --wall --focus /src -- waits"

[ -n "$failed" ] || echo 'every check passed'
poweroff -f
