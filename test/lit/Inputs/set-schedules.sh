#!/bin/sh
# Gives the entry function on standard input the schedules in $1. A model as small as a test's never
# gains from blocks, so the search would not choose them.
sed "/func.func/s/ {\$/ attributes {tpo.schedules = [$1]} {/"
