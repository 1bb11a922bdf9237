# shellcheck shell=bash disable=SC2034
# The lab's names and addresses. The host and the guests both read this file.

NAMESPACE=railkeeper-lab
STATE=/run/railkeeper-lab
# Guests see this directory, read-only, as /lab.
SHARE=$STATE/share

PLANES=(0 1 2 3)
SWITCHES=(0 1)
UPLINK_MBIT=20

HOST_ADDRESS=10.77.0.1
POD_RANGE=10.244.0.0/16
SERVICE_RANGE=10.96.0.0/16
API_SERVICE_ADDRESS=10.96.0.1

# These take a node's name and, for a rail, its plane.
node_address() { echo "10.77.0.$((10 + ${1#node-}))"; }
node_mac() { echo "52:54:00:77:00:0${1#node-}"; }
pod_subnet() { echo "10.244.${1#node-}.0/24"; }
rail_address() { echo "10.78.$2.${1#node-}"; }
rail_mac() { echo "52:54:00:78:0$2:0${1#node-}"; }

switch_of_plane() { echo $(($1 / 2)); }
