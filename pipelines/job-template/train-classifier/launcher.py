import pickle

import jobcube_launcher

task = jobcube_launcher.task()
jobcube_launcher.limit_threads(task.resources.cpu)  # Before NumPy loads.

import numpy  # noqa: E402
from sklearn import ensemble, linear_model, neighbors, pipeline, preprocessing, svm  # noqa: E402

MODELS = {
    "logistic-regression": linear_model.LogisticRegression(max_iter=1000),
    "nearest-neighbours": neighbors.KNeighborsClassifier(),
    "random-forest": ensemble.RandomForestClassifier(random_state=0),
    "support-vectors": svm.SVC(),
}

data = numpy.load(task.args["data"])
model = pipeline.make_pipeline(preprocessing.MinMaxScaler(), MODELS[task.args["model"]])
model.fit(data["x_train"], data["y_train"])
accuracy = model.score(data["x_test"], data["y_test"])

with open(f"{task.step_dir}/model.pickle", "wb") as file:
    pickle.dump(model, file)
print(f"{task.args['model']}: {accuracy:.1%} of {len(data['y_test'])} test rows")
task.output(accuracy=round(accuracy, 4))
