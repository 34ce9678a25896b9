BEGIN TRANSACTION;
CREATE TABLE alembic_version (
	version_num VARCHAR(32) NOT NULL, 
	CONSTRAINT alembic_version_pkc PRIMARY KEY (version_num)
);
INSERT INTO "alembic_version" VALUES('0002');
CREATE TABLE claims (
	target TEXT NOT NULL, 
	workload VARCHAR(64) NOT NULL, 
	job VARCHAR(16) NOT NULL, 
	wave INTEGER NOT NULL, 
	PRIMARY KEY (target, workload)
);
CREATE TABLE job_events (
	job VARCHAR(16) NOT NULL, 
	id INTEGER NOT NULL, 
	kind VARCHAR(16) NOT NULL, 
	created DOUBLE NOT NULL, 
	data TEXT NOT NULL, 
	PRIMARY KEY (job, id)
);
INSERT INTO "job_events" VALUES('6f74d16908ff1cbb',1,'state',1.79876367270800924299e+09,'{"state":"queued","error":null}');
INSERT INTO "job_events" VALUES('6f74d16908ff1cbb',2,'waiting',1.79876367271098637577e+09,'{"reason":"no worker is live; start one with `tunewell worker`"}');
INSERT INTO "job_events" VALUES('6f74d16908ff1cbb',3,'state',1.79876367284299135207e+09,'{"state":"running","error":null}');
INSERT INTO "job_events" VALUES('6f74d16908ff1cbb',4,'waiting',1.79876367285200357433e+09,'{"reason":null}');
INSERT INTO "job_events" VALUES('6f74d16908ff1cbb',5,'progress',1.79876367413000917434e+09,'{"elapsed":0.0,"trials":0,"failed":0,"stage":"search","budget":60.0,"latency":null,"kernels":[{"name":"fused_matmul_relu","workload":"211425dfcbd114a8e55a849c47ade19a470ed0f852e172ceb5d655db131adb43","count":1,"flops":2080,"trials":0,"seconds":null,"default_seconds":null,"limit_seconds":null,"sizes":[2]},{"name":"fused_matmul_relu","workload":"211425dfcbd114a8e55a849c47ade19a470ed0f852e172ceb5d655db131adb43","count":1,"flops":8320,"trials":0,"seconds":null,"default_seconds":null,"limit_seconds":null,"sizes":[8]}]}');
INSERT INTO "job_events" VALUES('6f74d16908ff1cbb',6,'wave',1.7987636741360039711e+09,'{"wave":1,"rounds":1,"kernels":2,"shared":0}');
INSERT INTO "job_events" VALUES('6f74d16908ff1cbb',7,'progress',1.79876367669800972938e+09,'{"elapsed":1.3912974869999744,"trials":2,"failed":0,"stage":"search","budget":60.0,"latency":1.092890625e-07,"kernels":[{"name":"fused_matmul_relu","workload":"211425dfcbd114a8e55a849c47ade19a470ed0f852e172ceb5d655db131adb43","count":1,"flops":2080,"trials":1,"seconds":9.825e-08,"default_seconds":9.825e-08,"limit_seconds":6.79088542436072e-08,"sizes":[2]},{"name":"fused_matmul_relu","workload":"211425dfcbd114a8e55a849c47ade19a470ed0f852e172ceb5d655db131adb43","count":1,"flops":8320,"trials":1,"seconds":1.20328125e-07,"default_seconds":1.20328125e-07,"limit_seconds":6.79088542436072e-08,"sizes":[8]}]}');
INSERT INTO "job_events" VALUES('6f74d16908ff1cbb',8,'progress',1.79876367675099658963e+09,'{"elapsed":1.446436927002651,"trials":2,"failed":0,"stage":"race","budget":60.0,"latency":1.0562500000000001e-07,"kernels":[{"name":"fused_matmul_relu","workload":"211425dfcbd114a8e55a849c47ade19a470ed0f852e172ceb5d655db131adb43","count":1,"flops":2080,"trials":1,"seconds":9.795312500000001e-08,"default_seconds":9.795312500000001e-08,"limit_seconds":6.79088542436072e-08,"sizes":[2]},{"name":"fused_matmul_relu","workload":"211425dfcbd114a8e55a849c47ade19a470ed0f852e172ceb5d655db131adb43","count":1,"flops":8320,"trials":1,"seconds":1.1329687500000001e-07,"default_seconds":1.1329687500000001e-07,"limit_seconds":6.79088542436072e-08,"sizes":[8]}]}');
INSERT INTO "job_events" VALUES('6f74d16908ff1cbb',9,'wave',1.79876367698398685448e+09,'{"wave":2,"rounds":1,"kernels":2,"shared":0}');
INSERT INTO "job_events" VALUES('6f74d16908ff1cbb',10,'progress',1.79876367782799744606e+09,'{"elapsed":1.4736029560044699,"trials":2,"failed":0,"stage":"search","budget":60.0,"latency":1.0562500000000001e-07,"kernels":[{"name":"fused_matmul_relu","workload":"211425dfcbd114a8e55a849c47ade19a470ed0f852e172ceb5d655db131adb43","count":1,"flops":2080,"trials":1,"seconds":9.795312500000001e-08,"default_seconds":9.795312500000001e-08,"limit_seconds":null,"sizes":[2]},{"name":"fused_matmul_relu","workload":"211425dfcbd114a8e55a849c47ade19a470ed0f852e172ceb5d655db131adb43","count":1,"flops":8320,"trials":1,"seconds":1.1329687500000001e-07,"default_seconds":1.1329687500000001e-07,"limit_seconds":null,"sizes":[8]}]}');
INSERT INTO "job_events" VALUES('6f74d16908ff1cbb',11,'progress',1.7987636787690103054e+09,'{"elapsed":2.4134026560022903,"trials":2,"failed":0,"stage":"search","budget":60.0,"latency":1.0562500000000001e-07,"kernels":[{"name":"fused_matmul_relu","workload":"211425dfcbd114a8e55a849c47ade19a470ed0f852e172ceb5d655db131adb43","count":1,"flops":2080,"trials":1,"seconds":9.795312500000001e-08,"default_seconds":9.825e-08,"limit_seconds":7.630354836862807e-08,"sizes":[2]},{"name":"fused_matmul_relu","workload":"211425dfcbd114a8e55a849c47ade19a470ed0f852e172ceb5d655db131adb43","count":1,"flops":8320,"trials":1,"seconds":1.1329687500000001e-07,"default_seconds":1.20328125e-07,"limit_seconds":7.630354836862807e-08,"sizes":[8]}]}');
INSERT INTO "job_events" VALUES('6f74d16908ff1cbb',12,'progress',1.79876367901801323886e+09,'{"elapsed":2.6677590160034015,"trials":4,"failed":0,"stage":"search","budget":60.0,"latency":1.1016406250000001e-07,"kernels":[{"name":"fused_matmul_relu","workload":"211425dfcbd114a8e55a849c47ade19a470ed0f852e172ceb5d655db131adb43","count":1,"flops":2080,"trials":3,"seconds":1.0703125000000001e-07,"default_seconds":9.825e-08,"limit_seconds":7.630354836862807e-08,"sizes":[2]}]}');
INSERT INTO "job_events" VALUES('6f74d16908ff1cbb',13,'progress',1.79876367921801209445e+09,'{"elapsed":2.8685586160027015,"trials":4,"failed":0,"stage":"race","budget":60.0,"latency":1.1094531250000001e-07,"kernels":[{"name":"fused_matmul_relu","workload":"211425dfcbd114a8e55a849c47ade19a470ed0f852e172ceb5d655db131adb43","count":1,"flops":2080,"trials":3,"seconds":1.0859375000000002e-07,"default_seconds":1.0859375000000002e-07,"limit_seconds":7.630354836862807e-08,"sizes":[2]}]}');
INSERT INTO "job_events" VALUES('6f74d16908ff1cbb',14,'compiling',1.79876368093898439401e+09,'{"worker":"worker-dc402cfecc79"}');
INSERT INTO "job_events" VALUES('6f74d16908ff1cbb',15,'state',1.79876368141200542447e+09,'{"state":"succeeded","error":null}');
CREATE TABLE jobs (
	"key" INTEGER NOT NULL, 
	id VARCHAR(16) NOT NULL, 
	kind VARCHAR(8) NOT NULL, 
	model VARCHAR(64) NOT NULL, 
	request TEXT NOT NULL, 
	author TEXT NOT NULL, 
	state VARCHAR(16) NOT NULL, 
	target TEXT, 
	waiting TEXT, 
	waiting_since DOUBLE, 
	created DOUBLE NOT NULL, 
	started DOUBLE, 
	finished DOUBLE, 
	elapsed DOUBLE NOT NULL, 
	trials BIGINT NOT NULL, 
	failed BIGINT NOT NULL, 
	kernels TEXT NOT NULL, 
	error TEXT, 
	report TEXT, 
	artifact VARCHAR(64), 
	last_event INTEGER NOT NULL, 
	settled BOOLEAN NOT NULL, 
	PRIMARY KEY ("key")
);
INSERT INTO "jobs" VALUES(1,'6f74d16908ff1cbb','tune','30ffb8225b3de038f261044b1354c03bf25112b1ffbfca28430c7ee0b5142372','{"kind":"tune","model":"30ffb8225b3de038f261044b1354c03bf25112b1ffbfca28430c7ee0b5142372","dims":{"batch":[2,8]},"shapes":{},"threads":1,"target":null,"seconds":60.0,"trials":4,"seed":0,"missing":"default","precision":"fp32"}','ada','succeeded','{"id":"znver5.amd-epyc-family-26-model-2.937997f6.t1","arch":"x86_64","cpu":"znver5","features":["avx","avx2","avx512bf16","avx512bw","avx512cd","avx512dq","avx512f","avx512vl","avx512vnni","avxvnni","bmi","bmi2","f16c","fma","popcnt","sse3","sse4.1","sse4.2","ssse3"],"cpu_model":"AMD EPYC family 26 model 2","threads":1}',NULL,NULL,1.79876367268000698093e+09,1.79876367284198546408e+09,1.79876368141099953652e+09,2.8725303500032168813e+00,4,0,'{"211425dfcbd114a8e55a849c47ade19a470ed0f852e172ceb5d655db131adb43@2":{"name":"fused_matmul_relu","workload":"211425dfcbd114a8e55a849c47ade19a470ed0f852e172ceb5d655db131adb43","count":1,"flops":2080,"trials":3,"seconds":1.0859375000000002e-07,"default_seconds":1.0859375000000002e-07,"limit_seconds":7.630354836862807e-08,"sizes":[2]},"211425dfcbd114a8e55a849c47ade19a470ed0f852e172ceb5d655db131adb43@8":{"name":"fused_matmul_relu","workload":"211425dfcbd114a8e55a849c47ade19a470ed0f852e172ceb5d655db131adb43","count":1,"flops":8320,"trials":1,"seconds":1.1329687500000001e-07,"default_seconds":1.20328125e-07,"limit_seconds":7.630354836862807e-08,"sizes":[8]}}',NULL,'{"target":"znver5.amd-epyc-family-26-model-2.937997f6.t1","threads":1,"kernels":[{"name":"fused_matmul_relu","workload":"211425dfcbd114a8e55a849c47ade19a470ed0f852e172ceb5d655db131adb43","anchor":"matmul","implementation":"direct","intrinsic":null,"flops":8320,"executed_flops":8320,"bytes":3584,"shapes":[["d0",16]],"schedule":"exact","layout_rewritten":true,"record":"eb06a1ea3ea4f7baaa285b7c90a4c69b1731df8aba394db96369dc9f278d48ec","recorded_seconds":1.1329687500000001e-07,"runner_up":null,"dims":["batch"],"variants":[{"sizes":[2],"schedule":"exact","record":"add618cdc189b575477a0505af081be541eef8f02ceb646e4b978016115eff2b","recorded_seconds":1.0859375000000002e-07},{"sizes":[8],"schedule":"exact","record":"eb06a1ea3ea4f7baaa285b7c90a4c69b1731df8aba394db96369dc9f278d48ec","recorded_seconds":1.1329687500000001e-07}],"inputs":[]}]}','946ac7ffa0ae8891326574dcae46407d2f8e820970bbceee2148af9ae13e007d',15,1);
CREATE TABLE model_blobs (
	model VARCHAR(64) NOT NULL, 
	blob VARCHAR(64) NOT NULL, 
	PRIMARY KEY (model, blob), 
	FOREIGN KEY(model) REFERENCES models (id) ON DELETE CASCADE
);
INSERT INTO "model_blobs" VALUES('30ffb8225b3de038f261044b1354c03bf25112b1ffbfca28430c7ee0b5142372','30ffb8225b3de038f261044b1354c03bf25112b1ffbfca28430c7ee0b5142372');
CREATE TABLE models (
	id VARCHAR(64) NOT NULL, 
	name TEXT NOT NULL, 
	author TEXT NOT NULL, 
	created DOUBLE NOT NULL, 
	size BIGINT NOT NULL, 
	file VARCHAR(64) NOT NULL, 
	signature TEXT NOT NULL, 
	PRIMARY KEY (id)
);
INSERT INTO "models" VALUES('30ffb8225b3de038f261044b1354c03bf25112b1ffbfca28430c7ee0b5142372','dense.onnx','ada',1.7987636726424314975e+09,2158,'30ffb8225b3de038f261044b1354c03bf25112b1ffbfca28430c7ee0b5142372','{"inputs":[{"name":"x","dtype":"float32","shape":["batch",32]}],"outputs":[{"name":"v1_0","dtype":null,"shape":null}]}');
CREATE TABLE processes (
	id VARCHAR(64) NOT NULL, 
	name TEXT NOT NULL, 
	target TEXT, 
	started DOUBLE NOT NULL, 
	heartbeat DOUBLE NOT NULL, 
	expires DOUBLE NOT NULL, 
	PRIMARY KEY (id)
);
CREATE TABLE records (
	id VARCHAR(64) NOT NULL, 
	workload_key INTEGER NOT NULL, 
	target_key INTEGER NOT NULL, 
	derived_from VARCHAR(64), 
	timing_version INTEGER NOT NULL, 
	dims TEXT NOT NULL, 
	status VARCHAR(16) NOT NULL, 
	seconds DOUBLE, 
	final BOOLEAN NOT NULL, 
	created DOUBLE NOT NULL, 
	compiler_version TEXT NOT NULL, 
	author TEXT NOT NULL, 
	error TEXT, 
	arg_types TEXT NOT NULL, 
	run_secs TEXT NOT NULL, 
	trace TEXT NOT NULL, 
	PRIMARY KEY (id), 
	FOREIGN KEY(workload_key) REFERENCES workloads ("key"), 
	FOREIGN KEY(target_key) REFERENCES targets ("key"), 
	FOREIGN KEY(derived_from) REFERENCES records (id) ON DELETE CASCADE
);
INSERT INTO "records" VALUES('0db406fd8bf2d214cf8c75a2d44fcd6f9ccf3a05e103ed70923e94321a08161c',1,1,NULL,1,'[["d0",2]]','ok',9.825e-08,0,1.79876367666539502144e+09,'0.1.0','ada',NULL,'[["float32",[2,32]],["float32",[32,16]],["float32",[2,16]]]','[1.14875e-07,8.887500000000001e-08,9.45e-08,9.5125e-08,1.01375e-07,8.6375e-08,1.1706250000000001e-07,1.1265625000000001e-07]','{"version":1,"instructions":[["sample",["tile_rows",[12,10,11,9,8,7,6,5,4,3,2],12],1],["block",[1],1],["loops",[{"ref":1}],2],["split",[{"ref":2},{"ref":0}],2],["split",[{"ref":3},16],2],["reorder",[[{"ref":4},{"ref":6},{"ref":5},{"ref":7}]],0],["unroll",[{"ref":5}],0],["vectorize",[{"ref":7}],0],["block",[0],1],["compute_at",[{"ref":8},{"ref":6}],0],["loops",[{"ref":8}],3],["reorder",[[{"ref":11},{"ref":9},{"ref":10}]],0],["unroll",[{"ref":9}],0],["vectorize",[{"ref":10}],0],["sample",["unroll",[1,2,4],1],1],["transform_layout",[{"ref":8},2,[1,16],[1,0,2]],0]]}');
INSERT INTO "records" VALUES('4bbc1214d1ee4b9acc04f8664e42adeedb768c5d50a8126ffbdb2c081a3c45a6',1,1,NULL,1,'[["d0",8]]','ok',1.20328125e-07,0,1.79876367667502880089e+09,'0.1.0','ada',NULL,'[["float32",[8,32]],["float32",[32,16]],["float32",[8,16]]]','[1.3178125000000001e-07,1.1925e-07,1.0862500000000001e-07,1.2425000000000002e-07,1.2140625e-07,1.2393750000000002e-07,1.0953125000000001e-07,1.1425000000000001e-07]','{"version":1,"instructions":[["sample",["tile_rows",[12,8,10,11,9],12],1],["block",[1],1],["loops",[{"ref":1}],2],["split",[{"ref":2},{"ref":0}],2],["split",[{"ref":3},16],2],["reorder",[[{"ref":4},{"ref":6},{"ref":5},{"ref":7}]],0],["unroll",[{"ref":5}],0],["vectorize",[{"ref":7}],0],["block",[0],1],["compute_at",[{"ref":8},{"ref":6}],0],["loops",[{"ref":8}],3],["reorder",[[{"ref":11},{"ref":9},{"ref":10}]],0],["unroll",[{"ref":9}],0],["vectorize",[{"ref":10}],0],["sample",["unroll",[1,2,4],1],1],["transform_layout",[{"ref":8},2,[1,16],[1,0,2]],0]]}');
INSERT INTO "records" VALUES('0ea7ceb9177666d7a9b27ef749a6536aa59a49f21362496c7f3e9cf0c0778614',1,1,NULL,1,'[["d0",2]]','ok',9.79531250000000071331e-08,1,1.79876367674525928499e+09,'0.1.0','ada',NULL,'[["float32",[2,32]],["float32",[32,16]],["float32",[2,16]]]','[9.793750000000001e-08,1.0609375e-07,9.35625e-08,1.255e-07,9.453125000000001e-08,9.012500000000001e-08,9.984375000000001e-08,8.7625e-08,1.1609375000000001e-07,1.0390625000000001e-07,8.293750000000001e-08,8.10625e-08,9.046875000000001e-08,7.446875000000001e-08,1.0015625000000001e-07,1.0390625000000001e-07,1.233125e-07,8.887500000000001e-08,9.609375e-08,9.35625e-08,1.21125e-07,1.0703125000000001e-07,9.796875e-08,1.1953125000000002e-07,1.23e-07,1.0925e-07,9.640625e-08,9.703125000000001e-08,9.793750000000001e-08,1.1237500000000001e-07]','{"version":1,"instructions":[["sample",["tile_rows",[12,10,11,9,8,7,6,5,4,3,2],12],1],["block",[1],1],["loops",[{"ref":1}],2],["split",[{"ref":2},{"ref":0}],2],["split",[{"ref":3},16],2],["reorder",[[{"ref":4},{"ref":6},{"ref":5},{"ref":7}]],0],["unroll",[{"ref":5}],0],["vectorize",[{"ref":7}],0],["block",[0],1],["compute_at",[{"ref":8},{"ref":6}],0],["loops",[{"ref":8}],3],["reorder",[[{"ref":11},{"ref":9},{"ref":10}]],0],["unroll",[{"ref":9}],0],["vectorize",[{"ref":10}],0],["sample",["unroll",[1,2,4],1],1],["transform_layout",[{"ref":8},2,[1,16],[1,0,2]],0]]}');
INSERT INTO "records" VALUES('eb06a1ea3ea4f7baaa285b7c90a4c69b1731df8aba394db96369dc9f278d48ec',1,1,NULL,1,'[["d0",8]]','ok',1.13296875000000008459e-07,1,1.79876367674504566195e+09,'0.1.0','ada',NULL,'[["float32",[8,32]],["float32",[32,16]],["float32",[8,16]]]','[1.19875e-07,1.1831250000000001e-07,1.255e-07,1.0484375e-07,1.0862500000000001e-07,1.1328125e-07,9.91875e-08,1.0859375e-07,1.3771875e-07,1.0828125000000001e-07,1.0231250000000001e-07,1.0578125e-07,1.0484375e-07,1.1578125e-07,1.133125e-07,1.1671875000000001e-07,1.23e-07,1.23625e-07,9.703125000000001e-08,9.734375000000001e-08,1.4521875000000002e-07,1.0234375000000001e-07,1.3803125e-07,1.1703125e-07,1.4803125000000002e-07,1.0828125000000001e-07,1.5271875e-07,1.1046875e-07,9.7625e-08,1.264375e-07]','{"version":1,"instructions":[["sample",["tile_rows",[12,8,10,11,9],12],1],["block",[1],1],["loops",[{"ref":1}],2],["split",[{"ref":2},{"ref":0}],2],["split",[{"ref":3},16],2],["reorder",[[{"ref":4},{"ref":6},{"ref":5},{"ref":7}]],0],["unroll",[{"ref":5}],0],["vectorize",[{"ref":7}],0],["block",[0],1],["compute_at",[{"ref":8},{"ref":6}],0],["loops",[{"ref":8}],3],["reorder",[[{"ref":11},{"ref":9},{"ref":10}]],0],["unroll",[{"ref":9}],0],["vectorize",[{"ref":10}],0],["sample",["unroll",[1,2,4],1],1],["transform_layout",[{"ref":8},2,[1,16],[1,0,2]],0]]}');
INSERT INTO "records" VALUES('1ed66e66125887315d6ff05c1bb401b3825930bf4ff9348d015f031d76b62aa6',1,1,NULL,1,'[["d0",2]]','ok',1.07031250000000007567e-07,0,1.79876367900891137117e+09,'0.1.0','ada',NULL,'[["float32",[2,32]],["float32",[32,16]],["float32",[2,16]]]','[1.0015625000000001e-07,8.7625e-08,9.012500000000001e-08,1.1800000000000001e-07,7.66875e-08,1.1390625000000001e-07,2.0812500000000002e-07,3.32840625e-06]','{"version":1,"instructions":[["sample",["tile_rows",[12,10,11,9,8,7,6,5,4,3,2],10],1],["block",[1],1],["loops",[{"ref":1}],2],["split",[{"ref":2},{"ref":0}],2],["split",[{"ref":3},16],2],["reorder",[[{"ref":4},{"ref":6},{"ref":5},{"ref":7}]],0],["unroll",[{"ref":5}],0],["vectorize",[{"ref":7}],0],["block",[0],1],["compute_at",[{"ref":8},{"ref":6}],0],["loops",[{"ref":8}],3],["reorder",[[{"ref":11},{"ref":9},{"ref":10}]],0],["unroll",[{"ref":9}],0],["vectorize",[{"ref":10}],0],["sample",["unroll",[1,2,4],1],1],["transform_layout",[{"ref":8},2,[1,16],[1,0,2]],0]]}');
INSERT INTO "records" VALUES('6178724b5e7bdb197dfbd468c1a64ddebf77e1a1286c0e254fdc896735c94bc2',1,1,NULL,1,'[["d0",2]]','ok',9.8437500000000010443e-08,0,1.79876367898000597955e+09,'0.1.0','ada',NULL,'[["float32",[2,32]],["float32",[32,16]],["float32",[2,16]]]','[9.890625e-08,9.796875e-08,9.609375e-08,1.0734375e-07]','{"version":1,"instructions":[["sample",["tile_rows",[12,10,11,9,8,7,6,5,4,3,2],12],1],["block",[1],1],["loops",[{"ref":1}],2],["split",[{"ref":2},{"ref":0}],2],["split",[{"ref":3},16],2],["reorder",[[{"ref":4},{"ref":6},{"ref":5},{"ref":7}]],0],["unroll",[{"ref":5}],0],["vectorize",[{"ref":7}],0],["block",[0],1],["compute_at",[{"ref":8},{"ref":6}],0],["loops",[{"ref":8}],3],["reorder",[[{"ref":11},{"ref":9},{"ref":10}]],0],["unroll",[{"ref":9}],0],["vectorize",[{"ref":10}],0],["sample",["unroll",[1,2,4],2],1],["split",[{"ref":11},{"ref":12}],2],["unroll",[{"ref":14}],0],["transform_layout",[{"ref":8},2,[1,16],[1,0,2]],0]]}');
INSERT INTO "records" VALUES('add618cdc189b575477a0505af081be541eef8f02ceb646e4b978016115eff2b',1,1,NULL,1,'[["d0",2]]','ok',1.08593750000000019071e-07,1,1.79876367921168756483e+09,'0.1.0','ada',NULL,'[["float32",[2,32]],["float32",[32,16]],["float32",[2,16]]]','[1.8306250000000002e-07,2.0250000000000002e-07,3.0546875e-07,3.9590625e-07,1.5771875e-07,1.736875e-07,3.1765625e-07,9.6375e-08,9.296875000000001e-08,1.0921875000000001e-07,1.6053125e-07,1.2737500000000001e-07,1.1078125000000001e-07,1.0796875000000001e-07,8.325000000000001e-08,9.109375e-08,9.5125e-08,1.0265625000000001e-07,1.0796875000000001e-07,9.543750000000001e-08,1.3521875e-07,9.575000000000001e-08,8.23125e-08,1.2265625000000002e-07,1.1421875e-07,1.0106250000000001e-07,8.075e-08,7.85625e-08,1.4615625e-07,8.515625e-08]','{"version":1,"instructions":[["sample",["tile_rows",[12,10,11,9,8,7,6,5,4,3,2],12],1],["block",[1],1],["loops",[{"ref":1}],2],["split",[{"ref":2},{"ref":0}],2],["split",[{"ref":3},16],2],["reorder",[[{"ref":4},{"ref":6},{"ref":5},{"ref":7}]],0],["unroll",[{"ref":5}],0],["vectorize",[{"ref":7}],0],["block",[0],1],["compute_at",[{"ref":8},{"ref":6}],0],["loops",[{"ref":8}],3],["reorder",[[{"ref":11},{"ref":9},{"ref":10}]],0],["unroll",[{"ref":9}],0],["vectorize",[{"ref":10}],0],["sample",["unroll",[1,2,4],1],1],["transform_layout",[{"ref":8},2,[1,16],[1,0,2]],0]]}');
INSERT INTO "records" VALUES('5237446b291c4219374f854203d9dce973cf246f4edd2b6670d2da81eb6dbdd0',2,1,'add618cdc189b575477a0505af081be541eef8f02ceb646e4b978016115eff2b',1,'[["d0",2]]','ok',1.08593750000000019071e-07,0,1.79876367921168756483e+09,'0.1.0','ada',NULL,'[["float32",[2,32]],["float32",[32,16]],["float32",[2,16]]]','[1.8306250000000002e-07,2.0250000000000002e-07,3.0546875e-07,3.9590625e-07,1.5771875e-07,1.736875e-07,3.1765625e-07,9.6375e-08,9.296875000000001e-08,1.0921875000000001e-07,1.6053125e-07,1.2737500000000001e-07,1.1078125000000001e-07,1.0796875000000001e-07,8.325000000000001e-08,9.109375e-08,9.5125e-08,1.0265625000000001e-07,1.0796875000000001e-07,9.543750000000001e-08,1.3521875e-07,9.575000000000001e-08,8.23125e-08,1.2265625000000002e-07,1.1421875e-07,1.0106250000000001e-07,8.075e-08,7.85625e-08,1.4615625e-07,8.515625e-08]','{"version":1,"instructions":[["sample",["tile_rows",[12,10,11,9,8,7,6,5,4,3,2],12],1],["block",[1],1],["loops",[{"ref":1}],2],["split",[{"ref":2},{"ref":0}],2],["split",[{"ref":3},16],2],["reorder",[[{"ref":4},{"ref":6},{"ref":5},{"ref":7}]],0],["unroll",[{"ref":5}],0],["vectorize",[{"ref":7}],0],["block",[0],1],["compute_at",[{"ref":8},{"ref":6}],0],["loops",[{"ref":8}],3],["reorder",[[{"ref":11},{"ref":9},{"ref":10}]],0],["unroll",[{"ref":9}],0],["vectorize",[{"ref":10}],0],["sample",["unroll",[1,2,4],1],1],["transform_layout",[{"ref":8},2,[1,16],[1,0,2]],0]]}');
INSERT INTO "records" VALUES('87e66dc529f37f5d2a176646f6d1bf728c00026755e8d02341f37f8b9ef219e5',2,1,'eb06a1ea3ea4f7baaa285b7c90a4c69b1731df8aba394db96369dc9f278d48ec',1,'[["d0",8]]','ok',1.13296875000000008459e-07,0,1.79876367674504566195e+09,'0.1.0','ada',NULL,'[["float32",[8,32]],["float32",[32,16]],["float32",[8,16]]]','[1.19875e-07,1.1831250000000001e-07,1.255e-07,1.0484375e-07,1.0862500000000001e-07,1.1328125e-07,9.91875e-08,1.0859375e-07,1.3771875e-07,1.0828125000000001e-07,1.0231250000000001e-07,1.0578125e-07,1.0484375e-07,1.1578125e-07,1.133125e-07,1.1671875000000001e-07,1.23e-07,1.23625e-07,9.703125000000001e-08,9.734375000000001e-08,1.4521875000000002e-07,1.0234375000000001e-07,1.3803125e-07,1.1703125e-07,1.4803125000000002e-07,1.0828125000000001e-07,1.5271875e-07,1.1046875e-07,9.7625e-08,1.264375e-07]','{"version":1,"instructions":[["sample",["tile_rows",[12,8,10,11,9],12],1],["block",[1],1],["loops",[{"ref":1}],2],["split",[{"ref":2},{"ref":0}],2],["split",[{"ref":3},16],2],["reorder",[[{"ref":4},{"ref":6},{"ref":5},{"ref":7}]],0],["unroll",[{"ref":5}],0],["vectorize",[{"ref":7}],0],["block",[0],1],["compute_at",[{"ref":8},{"ref":6}],0],["loops",[{"ref":8}],3],["reorder",[[{"ref":11},{"ref":9},{"ref":10}]],0],["unroll",[{"ref":9}],0],["vectorize",[{"ref":10}],0],["sample",["unroll",[1,2,4],1],1],["transform_layout",[{"ref":8},2,[1,16],[1,0,2]],0]]}');
CREATE TABLE rounds (
	id VARCHAR(48) NOT NULL, 
	job VARCHAR(16) NOT NULL, 
	wave INTEGER NOT NULL, 
	tasks TEXT, 
	elapsed_before DOUBLE NOT NULL, 
	max_seconds DOUBLE NOT NULL, 
	max_trials BIGINT, 
	seconds DOUBLE NOT NULL, 
	trials BIGINT NOT NULL, 
	failed BIGINT NOT NULL, 
	attempt INTEGER NOT NULL, 
	done BOOLEAN NOT NULL, 
	PRIMARY KEY (id)
);
INSERT INTO "rounds" VALUES('6f74d16908ff1cbb-1-0','6f74d16908ff1cbb',1,NULL,0.0,15.0,2,1.450398366003355477e+00,2,0,1,1);
INSERT INTO "rounds" VALUES('6f74d16908ff1cbb-2-0','6f74d16908ff1cbb',2,NULL,1.450398366003355477e+00,5.85496016339966445212e+01,2,1.42213198399986140429e+00,2,0,1,1);
CREATE TABLE targets (
	"key" INTEGER NOT NULL, 
	machine TEXT NOT NULL, 
	threads INTEGER NOT NULL, 
	arch TEXT NOT NULL, 
	cpu TEXT NOT NULL, 
	features TEXT NOT NULL, 
	cpu_model TEXT NOT NULL, 
	PRIMARY KEY ("key")
);
INSERT INTO "targets" VALUES(1,'znver5.amd-epyc-family-26-model-2.937997f6',1,'x86_64','znver5','avx avx2 avx512bf16 avx512bw avx512cd avx512dq avx512f avx512vl avx512vnni avxvnni bmi bmi2 f16c fma popcnt sse3 sse4.1 sse4.2 ssse3','AMD EPYC family 26 model 2');
CREATE TABLE tokens (
	id VARCHAR(16) NOT NULL, 
	name TEXT NOT NULL, 
	role VARCHAR(8) NOT NULL, 
	hash VARCHAR(64) NOT NULL, 
	created DOUBLE NOT NULL, 
	revoked DOUBLE, 
	PRIMARY KEY (id)
);
INSERT INTO "tokens" VALUES('9a32ae6d2806','ada','admin','a94c0630c376f01c444bbea668c605e208c1855640b2608619e181a232b7c5e7',1.79876366930228853225e+09,NULL);
CREATE TABLE workloads (
	"key" INTEGER NOT NULL, 
	hash VARCHAR(64) NOT NULL, 
	anchor VARCHAR(64) NOT NULL, 
	family VARCHAR(64) NOT NULL, 
	extents TEXT NOT NULL, 
	name TEXT NOT NULL, 
	flops DOUBLE NOT NULL, 
	function TEXT NOT NULL, 
	PRIMARY KEY ("key")
);
INSERT INTO "workloads" VALUES(1,'211425dfcbd114a8e55a849c47ade19a470ed0f852e172ceb5d655db131adb43','1fa2a78d162cecd737d0dee04312699cf69a324f842994fb31cb91b36fd5ff4c','9cdc32464122bfeb864c9a0a9b3c5dbf41f05c98d5f470ecdde7cb868bc8b50c','[0,16,32]','fused_matmul_relu',2080.0,'{"version":1,"names":{"function":"fused_matmul_relu","buffers":["x0","w1","matmul","relu"],"blocks":[["matmul","i0","i1","k"],["relu","i0","i1"]],"symbols":["d0"]},"structure":{"inputs":[{"shape":[[0,[[["symbol",0],1]]],32],"dtype":"float32","constant":false,"packing":null},{"shape":[32,16],"dtype":"float32","constant":true,"packing":null}],"blocks":[{"axes":[[0,[[["symbol",0],1]]],16],"reduce_axes":[32],"nodes":[["index",[0,[[["axis",0],1]]]],["index",[0,[[["axis",2],1]]]],["load",0,0,1],["index",[0,[[["axis",1],1]]]],["load",1,1,3],["apply","mul",2,4],["operand","float32",0],["operand","float32",1],["apply","add",6,7],["const","float32","0x0.0p+0"]],"values":[5],"reducer":{"left":[6],"right":[7],"combine":[8],"identity":[9]}},{"axes":[[0,[[["symbol",0],1]]],16],"reduce_axes":[],"nodes":[["index",[0,[[["axis",0],1]]]],["index",[0,[[["axis",1],1]]]],["load",2,0,1],["const","float32","0x0.0p+0"],["apply","max",2,3]],"values":[4],"reducer":null}],"outputs":[3],"symbols":1}}');
INSERT INTO "workloads" VALUES(2,'180ffce652c918c09857568d179880f36709c132d10dca43b1e892873c447ec0','cdc5d4072942ca243dc9a602d4e5c7c581571bae336836bf9ef4a9862e59e10a','19eea5322adfeea4bdbd654094fe0806b345ceb29e0dea3784c5d851c53d3d40','[0,16,32]','fused_unpack_matmul_relu',2080.0,'{"version":1,"names":{"function":"fused_unpack_matmul_relu","buffers":["x0","w1","unpack","matmul","relu"],"blocks":[["unpack","i0","i1"],["matmul","i0","i1","k"],["relu","i0","i1"]],"symbols":["d0"]},"structure":{"inputs":[{"shape":[[0,[[["symbol",0],1]]],32],"dtype":"float32","constant":false,"packing":null},{"shape":[1,32,16],"dtype":"float32","constant":true,"packing":{"shape":[32,16],"tiles":[[1,16]],"order":[1,0,2]}}],"blocks":[{"axes":[32,16],"reduce_axes":[],"nodes":[["index",[0,[]]],["index",[0,[[["axis",0],1]]]],["index",[0,[[["axis",1],1]]]],["load",1,0,1,2]],"values":[3],"reducer":null},{"axes":[[0,[[["symbol",0],1]]],16],"reduce_axes":[32],"nodes":[["index",[0,[[["axis",0],1]]]],["index",[0,[[["axis",2],1]]]],["load",0,0,1],["index",[0,[[["axis",1],1]]]],["load",2,1,3],["apply","mul",2,4],["operand","float32",0],["operand","float32",1],["apply","add",6,7],["const","float32","0x0.0p+0"]],"values":[5],"reducer":{"left":[6],"right":[7],"combine":[8],"identity":[9]}},{"axes":[[0,[[["symbol",0],1]]],16],"reduce_axes":[],"nodes":[["index",[0,[[["axis",0],1]]]],["index",[0,[[["axis",1],1]]]],["load",3,0,1],["const","float32","0x0.0p+0"],["apply","max",2,3]],"values":[4],"reducer":null}],"outputs":[4],"symbols":1}}');
CREATE UNIQUE INDEX workloads_by_hash ON workloads (hash);
CREATE INDEX workloads_by_anchor ON workloads (anchor, hash);
CREATE INDEX workloads_by_family ON workloads (family);
CREATE UNIQUE INDEX targets_by_machine ON targets (machine, threads);
CREATE INDEX records_by_time ON records (workload_key, target_key, timing_version, dims, seconds) WHERE derived_from IS NULL;
CREATE INDEX final_records ON records (workload_key, target_key, timing_version, dims, created) WHERE final = 1;
CREATE UNIQUE INDEX dummy_entries ON records (derived_from, workload_key) WHERE derived_from IS NOT NULL;
CREATE INDEX records_in_pages ON records (workload_key, seconds, id);
CREATE UNIQUE INDEX tokens_by_hash ON tokens (hash);
CREATE INDEX model_blobs_by_blob ON model_blobs (blob);
CREATE UNIQUE INDEX jobs_by_id ON jobs (id);
CREATE INDEX jobs_by_state ON jobs (state);
CREATE INDEX jobs_by_model ON jobs (model);
CREATE INDEX jobs_by_settled ON jobs (settled);
CREATE INDEX rounds_by_wave ON rounds (job, wave);
COMMIT;
