"""Files that mean what the three of sind's guide to users and identity mean."""

ACCOUNTS = """
kind: Cluster
defaults: {cpus: 2}
nodes: [controller, db, submitter, worker: 3]
slurm: {main: "AccountingStorageEnforce=associations,limits"}
groups: [{name: physics, gid: 3000}]
accounts:
  - {name: physics, limits: {GrpTRES: cpu=4}}
  - {name: theory, parent: physics, limits: {MaxJobs: 1}}
users:
  - {name: alice, uid: 2001, groups: [physics], accounts: [theory]}
  - {name: bob, uid: 2002, groups: [physics], accounts: [physics, theory], coordinator: [physics]}
  - {name: carol, uid: 2003, accounts: [physics], adminLevel: operator}
  - {name: dave, uid: 2004}
"""
NSS_SLURM = """
kind: Cluster
identity: nssSlurm
nodes: [controller, db, submitter, worker: 2]
users: [{name: alice, uid: 2001}]
"""
CLIENT_IDS = """
kind: Cluster
identity: clientIds
nodes: [controller, db, submitter, worker: 2]
accounts: [physics]
users: [{name: alice, uid: 2001, accounts: [physics]}]
"""
BY_MODE = {"local": ACCOUNTS, "nssSlurm": NSS_SLURM, "clientIds": CLIENT_IDS}
