// Package release holds today's code to what has been released: its stored files, its interfaces, and its programs.
//
//   - TestStoredFiles opens the files that a release wrote on a node, in the cluster, at the hub and on a laptop.
//   - TestCommandsFlagsAndSettings and TestRoutes check that all which its help and openapi.json name still exists.
//   - TestNamesInTheSource looks for its problem codes, metrics, annotations and JSON fields. It finds the
//     names, and does not show that they still mean the same.
//   - TestGoAPI runs apidiff on authkeys, authkeys/lookup and tunnel.
//   - TestMixedVersions runs its programs against today's, and upgrades from its package.
package release
