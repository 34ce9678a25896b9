BEGIN TRANSACTION;
CREATE TABLE alembic_version (
	version_num VARCHAR(32) NOT NULL, 
	CONSTRAINT alembic_version_pkc PRIMARY KEY (version_num)
);
INSERT INTO "alembic_version" VALUES('0004');
CREATE TABLE claims (
	target TEXT NOT NULL, 
	workload VARCHAR(64) NOT NULL, 
	job VARCHAR(16) NOT NULL, 
	wave INTEGER NOT NULL, 
	PRIMARY KEY (target, workload)
);
CREATE TABLE identity (
	id VARCHAR(32) NOT NULL, checked DOUBLE, 
	PRIMARY KEY (id)
);
INSERT INTO "identity" VALUES('06b95b3b11ee60a0b602b00ff7c623bb',NULL);
CREATE TABLE job_events (
	job VARCHAR(16) NOT NULL, 
	id INTEGER NOT NULL, 
	kind VARCHAR(16) NOT NULL, 
	created DOUBLE NOT NULL, 
	data TEXT NOT NULL, 
	PRIMARY KEY (job, id)
);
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
	settled BOOLEAN NOT NULL, parent VARCHAR(16), sizes TEXT, measured TEXT, 
	PRIMARY KEY ("key")
);
CREATE TABLE misses (
	id VARCHAR(64) NOT NULL, 
	state VARCHAR(8) NOT NULL, 
	cpu_model VARCHAR(64) NOT NULL, 
	target_id TEXT NOT NULL, 
	wanted DOUBLE NOT NULL, 
	batch VARCHAR(32), 
	failures INTEGER NOT NULL, 
	reported DOUBLE NOT NULL, 
	workload VARCHAR(64) NOT NULL, 
	sizes TEXT NOT NULL, 
	name TEXT NOT NULL, 
	error TEXT, 
	target TEXT NOT NULL, 
	function TEXT NOT NULL, 
	PRIMARY KEY (id)
);
CREATE TABLE model_blobs (
	model VARCHAR(64) NOT NULL, 
	blob VARCHAR(64) NOT NULL, 
	PRIMARY KEY (model, blob), 
	FOREIGN KEY(model) REFERENCES models (id) ON DELETE CASCADE
);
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
	trace TEXT NOT NULL, dated DOUBLE, promoted DOUBLE, evidence TEXT, 
	PRIMARY KEY (id), 
	FOREIGN KEY(workload_key) REFERENCES workloads ("key"), 
	FOREIGN KEY(target_key) REFERENCES targets ("key"), 
	FOREIGN KEY(derived_from) REFERENCES records (id) ON DELETE CASCADE
);
INSERT INTO "records" VALUES('22676d4308047285c7c19c3c3739c8de58405be83be84a630bfa9888670bb21f',1,1,NULL,1,'[]','timeout',NULL,0,1.79876505084078097346e+09,'0.2.0','ada@example','over 1 s','[["float32",[8,32]],["float32",[32,40]],["float32",[8,40]]]','[]','{"version":1,"instructions":[["sample",["tile_vectors",[2,4,1,3,5,6],2],1],["sample",["tile_rows",[4,5,6,3,2],4],1],["block",[1],1],["loops",[{"ref":2}],2],["split",[{"ref":3},{"ref":1}],2],["split",[{"ref":4},8],2],["reorder",[[{"ref":5},{"ref":7},{"ref":6},{"ref":8}]],0],["sample",["row_block",[1,2],1],1],["unroll",[{"ref":6}],0],["vectorize",[{"ref":8}],0],["block",[0],1],["compute_at",[{"ref":10},{"ref":7}],0],["loops",[{"ref":10}],3],["reorder",[[{"ref":13},{"ref":11},{"ref":12}]],0],["unroll",[{"ref":11}],0],["vectorize",[{"ref":12}],0],["sample",["unroll",[4,2,1,8,32],4],1],["split",[{"ref":13},{"ref":14}],2],["unroll",[{"ref":16}],0],["transform_layout",[{"ref":10},2,[1,8],[1,0,2]],0]]}',NULL,NULL,NULL);
INSERT INTO "records" VALUES('421c2410942d11961669d7bd1555e0a8df2c1555813795a323131b781d1a5229',1,1,NULL,1,'[]','ok',1.8e-06,0,1.79876505084064388273e+09,'0.2.0','ada@example',NULL,'[["float32",[8,32]],["float32",[32,40]],["float32",[8,40]]]','[1.8e-06]','{"version":1,"instructions":[["sample",["tile_vectors",[2,4,1,3,5,6],2],1],["sample",["tile_rows",[4,5,6,3,2],4],1],["block",[1],1],["loops",[{"ref":2}],2],["split",[{"ref":3},{"ref":1}],2],["split",[{"ref":4},8],2],["reorder",[[{"ref":5},{"ref":7},{"ref":6},{"ref":8}]],0],["sample",["row_block",[1,2],1],1],["unroll",[{"ref":6}],0],["vectorize",[{"ref":8}],0],["block",[0],1],["compute_at",[{"ref":10},{"ref":7}],0],["loops",[{"ref":10}],3],["reorder",[[{"ref":13},{"ref":11},{"ref":12}]],0],["unroll",[{"ref":11}],0],["vectorize",[{"ref":12}],0],["sample",["unroll",[4,2,1,8,32],4],1],["split",[{"ref":13},{"ref":14}],2],["unroll",[{"ref":16}],0],["transform_layout",[{"ref":10},2,[1,8],[1,0,2]],0]]}',NULL,NULL,NULL);
INSERT INTO "records" VALUES('4e007c5397c5f8957c14db581656ee63e2090554fd22d5f85297f91f6b9d183e',1,1,NULL,1,'[]','ok',2.0e-06,1,1.79876505084029412271e+09,'0.2.0','ada@example',NULL,'[["float32",[8,32]],["float32",[32,40]],["float32",[8,40]]]','[2e-06,2.1e-06,1.9e-06]','{"version":1,"instructions":[["sample",["tile_vectors",[2,4,1,3,5,6],4],1],["block",[1],1],["loops",[{"ref":1}],2],["split",[{"ref":2},2],2],["split",[{"ref":3},16],2],["reorder",[[{"ref":4},{"ref":6},{"ref":5},{"ref":7}]],0],["sample",["row_block",[1,4,2],4],1],["reorder",[[{"ref":6},{"ref":4}]],0],["unroll",[{"ref":5}],0],["vectorize",[{"ref":7}],0],["block",[0],1],["compute_at",[{"ref":9},{"ref":4}],0],["loops",[{"ref":9}],3],["reorder",[[{"ref":12},{"ref":10},{"ref":11}]],0],["unroll",[{"ref":10}],0],["vectorize",[{"ref":11}],0],["sample",["unroll",[4,2,1,8,32],2],1],["split",[{"ref":12},{"ref":13}],2],["unroll",[{"ref":15}],0],["transform_layout",[{"ref":9},2,[1,16],[1,0,2]],0]]}',NULL,1798765050.84793,NULL);
INSERT INTO "records" VALUES('5a0c43608686e3ed98b5c86b1da33becae6c6e1297043a338af4cc9b3f26a9e7',2,1,'4e007c5397c5f8957c14db581656ee63e2090554fd22d5f85297f91f6b9d183e',1,'[]','ok',2.0e-06,0,1.79876505084029412271e+09,'0.2.0','ada@example',NULL,'[["float32",[8,32]],["float32",[32,40]],["float32",[8,40]]]','[2e-06,2.1e-06,1.9e-06]','{"version":1,"instructions":[["sample",["tile_vectors",[2,4,1,3,5,6],4],1],["block",[1],1],["loops",[{"ref":1}],2],["split",[{"ref":2},2],2],["split",[{"ref":3},16],2],["reorder",[[{"ref":4},{"ref":6},{"ref":5},{"ref":7}]],0],["sample",["row_block",[1,4,2],4],1],["reorder",[[{"ref":6},{"ref":4}]],0],["unroll",[{"ref":5}],0],["vectorize",[{"ref":7}],0],["block",[0],1],["compute_at",[{"ref":9},{"ref":4}],0],["loops",[{"ref":9}],3],["reorder",[[{"ref":12},{"ref":10},{"ref":11}]],0],["unroll",[{"ref":10}],0],["vectorize",[{"ref":11}],0],["sample",["unroll",[4,2,1,8,32],2],1],["split",[{"ref":12},{"ref":13}],2],["unroll",[{"ref":15}],0],["transform_layout",[{"ref":9},2,[1,16],[1,0,2]],0]]}',NULL,NULL,NULL);
INSERT INTO "records" VALUES('003a2285bc098a5c92e8fb1480f5c74693e5ed9fec80d969e829de12d48b6975',1,2,NULL,1,'[]','ok',2.0e-06,1,1.79876505122849798205e+09,'0.2.0','ada@example',NULL,'[["float32",[8,32]],["float32",[32,40]],["float32",[8,40]]]','[2e-06,2.1e-06,1.9e-06]','{"version":1,"instructions":[["sample",["tile_vectors",[5,6,3,4,2,1],6],1],["sample",["tile_rows",[4,3,2,1],3],1],["block",[1],1],["loops",[{"ref":2}],2],["split",[{"ref":3},{"ref":1}],2],["split",[{"ref":4},24],2],["reorder",[[{"ref":5},{"ref":7},{"ref":6},{"ref":8}]],0],["sample",["row_block",[1,3,2],3],1],["reorder",[[{"ref":7},{"ref":5}]],0],["unroll",[{"ref":6}],0],["vectorize",[{"ref":8}],0],["block",[0],1],["compute_at",[{"ref":10},{"ref":5}],0],["loops",[{"ref":10}],3],["reorder",[[{"ref":13},{"ref":11},{"ref":12}]],0],["unroll",[{"ref":11}],0],["vectorize",[{"ref":12}],0],["sample",["unroll",[2,1,4,8],1],1],["transform_layout",[{"ref":10},2,[1,24],[1,0,2]],0]]}',NULL,1.79876505123239064211e+09,NULL);
INSERT INTO "records" VALUES('1385a64a55a8f9560f0df991e2a3ebeabd518e674ae85afc7262d263b5234d3f',1,2,NULL,1,'[]','timeout',NULL,0,1.79876505122889399522e+09,'0.2.0','ada@example','over 1 s','[["float32",[8,32]],["float32",[32,40]],["float32",[8,40]]]','[]','{"version":1,"instructions":[["sample",["tile_vectors",[5,6,3,4,2,1],5],1],["sample",["tile_rows",[4,5,3,2,1],4],1],["block",[1],1],["loops",[{"ref":2}],2],["split",[{"ref":3},{"ref":1}],2],["split",[{"ref":4},20],2],["reorder",[[{"ref":5},{"ref":7},{"ref":6},{"ref":8}]],0],["sample",["row_block",[1,2],1],1],["unroll",[{"ref":6}],0],["vectorize",[{"ref":8}],0],["block",[0],1],["compute_at",[{"ref":10},{"ref":7}],0],["loops",[{"ref":10}],3],["reorder",[[{"ref":13},{"ref":11},{"ref":12}]],0],["unroll",[{"ref":11}],0],["vectorize",[{"ref":12}],0],["sample",["unroll",[2,1,4,8],2],1],["split",[{"ref":13},{"ref":14}],2],["unroll",[{"ref":16}],0],["transform_layout",[{"ref":10},2,[1,20],[1,0,2]],0]]}',NULL,NULL,NULL);
INSERT INTO "records" VALUES('56ff06597116aa95611fc1228aa6ca86dbe5c520ef4f3f0d8ceac828bc066231',1,2,NULL,1,'[]','ok',1.8e-06,0,1.79876505122879147523e+09,'0.2.0','ada@example',NULL,'[["float32",[8,32]],["float32",[32,40]],["float32",[8,40]]]','[1.8e-06]','{"version":1,"instructions":[["sample",["tile_vectors",[5,6,3,4,2,1],5],1],["sample",["tile_rows",[4,5,3,2,1],4],1],["block",[1],1],["loops",[{"ref":2}],2],["split",[{"ref":3},{"ref":1}],2],["split",[{"ref":4},20],2],["reorder",[[{"ref":5},{"ref":7},{"ref":6},{"ref":8}]],0],["sample",["row_block",[1,2],1],1],["unroll",[{"ref":6}],0],["vectorize",[{"ref":8}],0],["block",[0],1],["compute_at",[{"ref":10},{"ref":7}],0],["loops",[{"ref":10}],3],["reorder",[[{"ref":13},{"ref":11},{"ref":12}]],0],["unroll",[{"ref":11}],0],["vectorize",[{"ref":12}],0],["sample",["unroll",[2,1,4,8],2],1],["split",[{"ref":13},{"ref":14}],2],["unroll",[{"ref":16}],0],["transform_layout",[{"ref":10},2,[1,20],[1,0,2]],0]]}',NULL,NULL,NULL);
INSERT INTO "records" VALUES('e7a1f42585ba5d143414d3bf9d3b15a6d2f4fb9e8a871201e64ad99d57d8f013',3,2,'003a2285bc098a5c92e8fb1480f5c74693e5ed9fec80d969e829de12d48b6975',1,'[]','ok',2.0e-06,0,1.79876505122849798205e+09,'0.2.0','ada@example',NULL,'[["float32",[8,32]],["float32",[32,40]],["float32",[8,40]]]','[2e-06,2.1e-06,1.9e-06]','{"version":1,"instructions":[["sample",["tile_vectors",[5,6,3,4,2,1],6],1],["sample",["tile_rows",[4,3,2,1],3],1],["block",[1],1],["loops",[{"ref":2}],2],["split",[{"ref":3},{"ref":1}],2],["split",[{"ref":4},24],2],["reorder",[[{"ref":5},{"ref":7},{"ref":6},{"ref":8}]],0],["sample",["row_block",[1,3,2],3],1],["reorder",[[{"ref":7},{"ref":5}]],0],["unroll",[{"ref":6}],0],["vectorize",[{"ref":8}],0],["block",[0],1],["compute_at",[{"ref":10},{"ref":5}],0],["loops",[{"ref":10}],3],["reorder",[[{"ref":13},{"ref":11},{"ref":12}]],0],["unroll",[{"ref":11}],0],["vectorize",[{"ref":12}],0],["sample",["unroll",[2,1,4,8],1],1],["transform_layout",[{"ref":10},2,[1,24],[1,0,2]],0]]}',NULL,NULL,NULL);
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
CREATE TABLE sessions (
	hash VARCHAR(64) NOT NULL, 
	token VARCHAR(16) NOT NULL, 
	expires DOUBLE NOT NULL, 
	PRIMARY KEY (hash), 
	FOREIGN KEY(token) REFERENCES tokens (id)
);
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
INSERT INTO "targets" VALUES(1,'x86-64.stored-cpu.23a43594',1,'x86_64','x86-64','','Stored CPU');
INSERT INTO "targets" VALUES(2,'generic.stored-cpu.5e95691b',1,'aarch64','generic','','Stored CPU');
CREATE TABLE tokens (
	id VARCHAR(16) NOT NULL, 
	name TEXT NOT NULL, 
	role VARCHAR(8) NOT NULL, 
	hash VARCHAR(64) NOT NULL, 
	created DOUBLE NOT NULL, 
	revoked DOUBLE, kept_in TEXT, 
	PRIMARY KEY (id)
);
CREATE TABLE wishes (
	miss VARCHAR(64) NOT NULL, 
	author TEXT NOT NULL, 
	share DOUBLE NOT NULL, 
	PRIMARY KEY (miss, author), 
	FOREIGN KEY(miss) REFERENCES misses (id) ON DELETE CASCADE
);
CREATE TABLE withdrawn_records (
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
	dated DOUBLE, 
	promoted DOUBLE, 
	evidence TEXT, 
	PRIMARY KEY (id)
);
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
INSERT INTO "workloads" VALUES(1,'8fa79e812b92be673f98beb583eded0c453883023d1f28b1c873df5dbc839e41','7b0b3d4411ab7de1fa9353e0d3968f3a2ebf15864245514137982ee9f4a62c11','9cdc32464122bfeb864c9a0a9b3c5dbf41f05c98d5f470ecdde7cb868bc8b50c','[8,40,32]','fused_te_y',20800.0,'{"version":1,"names":{"function":"fused_te_y","buffers":["x0","w1","product","y"],"blocks":[["product","i","j","k"],["y","i","j"]]},"structure":{"inputs":[{"shape":[8,32],"dtype":"float32","constant":false,"packing":null},{"shape":[32,40],"dtype":"float32","constant":true,"packing":null}],"blocks":[{"axes":[8,40],"reduce_axes":[32],"nodes":[["index",[0,[[["axis",0],1]]]],["index",[0,[[["axis",2],1]]]],["load",0,0,1],["index",[0,[[["axis",1],1]]]],["load",1,1,3],["apply","mul",2,4],["operand","float32",0],["operand","float32",1],["apply","add",6,7],["const","float32","0x0.0p+0"]],"values":[5],"reducer":{"left":[6],"right":[7],"combine":[8],"identity":[9]}},{"axes":[8,40],"reduce_axes":[],"nodes":[["index",[0,[[["axis",0],1]]]],["index",[0,[[["axis",1],1]]]],["load",2,0,1],["const","float32","0x0.0p+0"],["apply","max",2,3]],"values":[4],"reducer":null}],"outputs":[3]}}');
INSERT INTO "workloads" VALUES(2,'e4ec01aea8b117ed0574af4914aa735aa7ddac851e3bfdafb4e98d0324c4bd95','1280dc6ac9f519cd68bf663372f5eeeb93baba73260bb09543f6312bd16a95d5','19eea5322adfeea4bdbd654094fe0806b345ceb29e0dea3784c5d851c53d3d40','[8,40,32]','fused_unpack_te_y',20800.0,'{"version":1,"names":{"function":"fused_unpack_te_y","buffers":["x0","w1","unpack","product","y"],"blocks":[["unpack","i0","i1"],["product","i","j","k"],["y","i","j"]]},"structure":{"inputs":[{"shape":[8,32],"dtype":"float32","constant":false,"packing":null},{"shape":[3,32,16],"dtype":"float32","constant":true,"packing":{"shape":[32,40],"tiles":[[1,16]],"order":[1,0,2]}}],"blocks":[{"axes":[32,40],"reduce_axes":[],"nodes":[["index",[0,[[["div",[0,[[["axis",1],1]]],16],1]]]],["index",[0,[[["axis",0],1]]]],["index",[0,[[["mod",[0,[[["axis",1],1]]],16],1]]]],["load",1,0,1,2]],"values":[3],"reducer":null},{"axes":[8,40],"reduce_axes":[32],"nodes":[["index",[0,[[["axis",0],1]]]],["index",[0,[[["axis",2],1]]]],["load",0,0,1],["index",[0,[[["axis",1],1]]]],["load",2,1,3],["apply","mul",2,4],["operand","float32",0],["operand","float32",1],["apply","add",6,7],["const","float32","0x0.0p+0"]],"values":[5],"reducer":{"left":[6],"right":[7],"combine":[8],"identity":[9]}},{"axes":[8,40],"reduce_axes":[],"nodes":[["index",[0,[[["axis",0],1]]]],["index",[0,[[["axis",1],1]]]],["load",3,0,1],["const","float32","0x0.0p+0"],["apply","max",2,3]],"values":[4],"reducer":null}],"outputs":[4]}}');
INSERT INTO "workloads" VALUES(3,'27be1783f2daedfcb57d12b0f580cd7f6caa091ea24ac79478ef3f89a1883830','d32d349fb85d190c2ca195259a175d4563e2a7469f0434ab91203fe59993823c','19eea5322adfeea4bdbd654094fe0806b345ceb29e0dea3784c5d851c53d3d40','[8,40,32]','fused_unpack_te_y',20800.0,'{"version":1,"names":{"function":"fused_unpack_te_y","buffers":["x0","w1","unpack","product","y"],"blocks":[["unpack","i0","i1"],["product","i","j","k"],["y","i","j"]]},"structure":{"inputs":[{"shape":[8,32],"dtype":"float32","constant":false,"packing":null},{"shape":[2,32,24],"dtype":"float32","constant":true,"packing":{"shape":[32,40],"tiles":[[1,24]],"order":[1,0,2]}}],"blocks":[{"axes":[32,40],"reduce_axes":[],"nodes":[["index",[0,[[["div",[0,[[["axis",1],1]]],24],1]]]],["index",[0,[[["axis",0],1]]]],["index",[0,[[["mod",[0,[[["axis",1],1]]],24],1]]]],["load",1,0,1,2]],"values":[3],"reducer":null},{"axes":[8,40],"reduce_axes":[32],"nodes":[["index",[0,[[["axis",0],1]]]],["index",[0,[[["axis",2],1]]]],["load",0,0,1],["index",[0,[[["axis",1],1]]]],["load",2,1,3],["apply","mul",2,4],["operand","float32",0],["operand","float32",1],["apply","add",6,7],["const","float32","0x0.0p+0"]],"values":[5],"reducer":{"left":[6],"right":[7],"combine":[8],"identity":[9]}},{"axes":[8,40],"reduce_axes":[],"nodes":[["index",[0,[[["axis",0],1]]]],["index",[0,[[["axis",1],1]]]],["load",3,0,1],["const","float32","0x0.0p+0"],["apply","max",2,3]],"values":[4],"reducer":null}],"outputs":[4]}}');
CREATE UNIQUE INDEX workloads_by_hash ON workloads (hash);
CREATE INDEX workloads_by_anchor ON workloads (anchor, hash);
CREATE INDEX workloads_by_family ON workloads (family);
CREATE UNIQUE INDEX targets_by_machine ON targets (machine, threads);
CREATE INDEX records_by_time ON records (workload_key, target_key, timing_version, dims, seconds) WHERE derived_from IS NULL;
CREATE UNIQUE INDEX dummy_entries ON records (derived_from, workload_key) WHERE derived_from IS NOT NULL;
CREATE INDEX records_in_pages ON records (workload_key, seconds, id);
CREATE UNIQUE INDEX tokens_by_hash ON tokens (hash);
CREATE INDEX model_blobs_by_blob ON model_blobs (blob);
CREATE UNIQUE INDEX jobs_by_id ON jobs (id);
CREATE INDEX jobs_by_state ON jobs (state);
CREATE INDEX jobs_by_model ON jobs (model);
CREATE INDEX jobs_by_settled ON jobs (settled);
CREATE INDEX rounds_by_wave ON rounds (job, wave);
CREATE INDEX incumbents ON records (workload_key, target_key, timing_version, dims, promoted) WHERE promoted IS NOT NULL;
CREATE INDEX jobs_by_parent ON jobs (parent);
CREATE INDEX misses_in_line ON misses (state, target_id, wanted);
CREATE INDEX misses_by_cpu ON misses (state, cpu_model, wanted);
CREATE INDEX misses_by_batch ON misses (batch);
COMMIT;
