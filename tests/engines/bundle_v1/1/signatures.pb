
"serve*>
__saved_model_init_op%#
__saved_model_init_op

NoOp*{
noiser
!
x
	noise_x:0ÿÿÿÿÿÿÿÿÿ1
y,
StatefulPartitionedCall:0ÿÿÿÿÿÿÿÿÿtensorflow/serving/predict*–
regressŠ
-
inputs#
regress_inputs:0ÿÿÿÿÿÿÿÿÿ=
outputs2
StatefulPartitionedCall_1:0ÿÿÿÿÿÿÿÿÿtensorflow/serving/regress*”
serving_default€
<
ids5
serving_default_ids:0	ÿÿÿÿÿÿÿÿÿÿÿÿÿÿÿÿÿÿ
/
x*
serving_default_x:0ÿÿÿÿÿÿÿÿÿ<
scores2
StatefulPartitionedCall_2:0ÿÿÿÿÿÿÿÿÿ5
top.
StatefulPartitionedCall_2:1	ÿÿÿÿÿÿÿÿÿtensorflow/serving/predict