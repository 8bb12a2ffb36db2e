"""Disposable clusters made of namespaces. `cluster.Lab` is the way in.

A lab is one directory and one PID namespace. Its first process, the hub, holds the network
namespace with the bridge, and every node's namespaces are nested in the hub's. So killing one
process and removing one directory leaves nothing, whatever state the lab was in.
"""
