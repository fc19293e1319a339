2x
A?
regress_inputs:0+B!



n


x

”ž?±Úr@3
1
StatefulPartitionedCall_1:0"îÊ@