"""Names by which the front end tells the netlist's reader what Yosys would forget."""

#: An attribute that lists the variables to which a block makes only blocking assignments.
BLOCKING = "sidelab_blocking"
#: A wire that stands for z, which Yosys would take for x.
FLOATING = "sidelab_floating"
