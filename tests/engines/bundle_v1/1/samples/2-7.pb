2¢
ca
regress_inputs:0MB


x

±4y@È˜?B


x

-Gd@=Í@B


x

{õE@1˜ø=;
9
StatefulPartitionedCall_1:0"Û]@V,z@0B@