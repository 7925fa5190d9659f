# When a login's last session ends, logind deletes that login's files in /dev/shm.
# Rescue sessions do not count, since logind does not know them.
set -e
loginctl terminate-user lanyard
timeout 60 sh -c 'while loginctl show-user lanyard; do sleep 0.1; done' >/dev/null 2>&1
ls "$0"
