2¢
ca
regress_inputs:0MB


x

G{Ü?n8@B


x

îÍt@Ñ‚‘?B


x

6;2@~ß•?;
9
StatefulPartitionedCall_1:0"HÝz@+¨[@±Ð\@