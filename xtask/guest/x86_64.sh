# shellcheck shell=dash disable=SC2154,SC2086
# Counts under emulation are low, so these check that the right lines are hit, and not how often.
bpf='"collector":"bpf"' perf='"collector":"perf"'

check 'a command' sixty "$bpf" $profile -- shares 1000
check 'call stacks' sixty '"function":"main"' $profile -g -- shares 1000
# The BPF program logs only once lineheat has told it about the process, which takes a while under emulation.
check "the BPF program's log" sixty 'bpf: image' $profile -vv -- shares 3000
check 'under sudo' sixty "$bpf" env SUDO_UID=1000 SUDO_GID=1000 $profile --save saved -- shares 1000
check 'a part of a saved run' sixty "$bpf" lineheat annotate saved -p -w 0 --from 0.01 --json out.json
check 'a wait and its waker' 'holding line' '"woken_by":\[{"file":"[^"]*/waits.c"' \
    $profile --wall --focus /src -- waits mutex
check 'kernel time' 'sleeping line' '"reasons":{"read"' $profile --wall --focus /src -- waits crowd
check_go_stacks 2000
check_goroutines

shares 1000000 &
target=$!
check 'a running process' sixty "$bpf" $profile -T 2 -x $target
check 'a binary, system-wide' sixty "$bpf" $profile -T 2 -d /bin/shares
kill $target

# Once a file is copied up, its inode in maps is not the one that stat gives.
insmod /overlay.ko
mkdir lower upper work merged
cp /bin/shares lower
mount -t tmpfs tmpfs upper
mkdir upper/files upper/work
mount -t overlay -o lowerdir=lower,upperdir=upper/files,workdir=upper/work overlay merged
chmod 775 merged/shares
merged/shares 1000000 &
target=$!
check 'a file that an overlay copied up' sixty '"unknown":0' $profile -T 2 -x $target
kill $target

echo 0 > /sys/devices/system/cpu/cpu1/online
check 'a CPU after an offline one' sixty "$bpf" taskset -c 0 $profile -- taskset -c 2 shares 1000

# The rows of docs/rights.md, and the advice that leads from one to another.
as_user() { su user -c "$*"; }
paranoia() { sysctl -qw "kernel.perf_event_paranoid=$1"; }
sysctl='sysctl kernel.perf_event_paranoid=2'
su user -c 'exec shares 1000000' &
target=$!

says 'nothing at level 3' "$sysctl" as_user $profile -- shares 100
check 'level 3: heap' 'allocating line' '"allocations":10' as_user lineheat heap $printing -- split 10 briefly
says 'the way to BPF from level 3' "BPF .*$sysctl.*setcap cap_bpf,cap_perfmon+ep" as_user lineheat doctor
setcap cap_bpf,cap_perfmon+ep /bin/lineheat
says 'capabilities at level 3' "$sysctl" as_user $profile -- shares 100
says 'no more capabilities are advised' "BPF .*use sudo, or run .sudo $sysctl.$" as_user lineheat doctor

paranoia 2
check 'capabilities: a command' sixty "$bpf" as_user $profile -g -- shares 1000
check 'capabilities: a process' sixty "$bpf" as_user $profile -T 2 -x $target
check 'capabilities: a binary' sixty "$bpf" as_user $profile -T 2 -d /bin/shares
says 'capabilities: the environment' '^/a /b$' as_user LD_LIBRARY_PATH=/a TMPDIR=/b $profile -c "'echo \$LD_LIBRARY_PATH \$TMPDIR'"
says 'capabilities: uprobes' 'wants CAP_SYS_ADMIN' as_user lineheat times -f inner -- split 10 briefly
says 'capabilities: the doctor' 'no  uprobes .*wants CAP_SYS_ADMIN' as_user lineheat doctor
setcap cap_sys_admin,cap_bpf,cap_perfmon+ep /bin/lineheat
says 'with CAP_SYS_ADMIN: the doctor' 'ok  uprobes' as_user lineheat doctor
check 'with CAP_SYS_ADMIN: times' 'pausing line' '"calls":10' as_user lineheat times $printing -f inner -- split 10 briefly
check 'with CAP_SYS_ADMIN: heap' 'allocating line' '"allocations":10' as_user lineheat heap --collector uprobe $printing -- split 10 briefly

setcap cap_perfmon+ep /bin/lineheat
check 'CAP_PERFMON: a command' sixty "$perf" as_user $profile -- shares 1000
check 'CAP_PERFMON: a binary' sixty "$perf" as_user $profile -T 2 -d /bin/shares

setcap -r /bin/lineheat
check 'level 2: a command' sixty "$perf" as_user $profile -- shares 1000
check 'level 2: a process' sixty "$perf" as_user $profile -T 2 -x $target
check 'level 2: waits' 'sleeping line' '"reasons":{"clock_nanosleep"' as_user $profile --wall --focus /src -- waits
says 'level 2: a binary' 'use sudo, or run .sudo setcap' as_user $profile -T 2 -d /bin/shares

paranoia 0
check 'level 0: a binary' sixty "$perf" as_user $profile -T 2 -d /bin/shares
kill $target

run lineheat times -v $printing -f counted -c '/bin/forks fork 2; /bin/forks vfork 1; /bin/forks spawn 1'
verdict 'times: each descendant is counted once' grep -q '"calls":7' out.json
verdict 'times: each has its own probes' sh -c '! grep -q "without probes\|on every process" out.txt'
