2l
53
regress_inputs:0B


x

,ฒ@ฆรแ=3
1
StatefulPartitionedCall_1:0"5)B@